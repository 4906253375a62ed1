"""Passes that remove what is unread, repeated or decided."""
