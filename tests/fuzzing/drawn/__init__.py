"""Graphs around one op that is drawn from `onnx.defs`, so that they hold what no author of a rule thought of.

`schemas` reads what ONNX says of each op, and `values` guesses a value for one of its attributes or inputs. `nodes`
keeps the guesses that onnxruntime accepts. `contexts` and `bodies` put the node where rules look for their patterns.
"""
