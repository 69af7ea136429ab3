import sys

from onnxscope.cli import main

sys.exit(main())
