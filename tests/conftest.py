import os

# A bug in an analysis fails the test that meets it, in a subprocess too, and is not just reported.
os.environ["ONNXSCOPE_RAISE_BUGS"] = "1"
