"""What onnxsim's and onnxslim's arguments mean here, for the command and the library alike."""
