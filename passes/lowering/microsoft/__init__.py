"""The ops of the domain `com.microsoft` in standard ops. Their oracle is onnxruntime's kernel on the CPU."""
