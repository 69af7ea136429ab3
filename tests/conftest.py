import os
import signal

# A bug in an analysis fails the test that meets it, in a subprocess too, and is not just reported.
os.environ["ONNXSCOPE_RAISE_BUGS"] = "1"

# A shell starts a background job with SIGINT ignored, and the commands that the Ctrl-C tests
# interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
