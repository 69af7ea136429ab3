from .blame import Blame as Blame
from .comparing import compare as compare
from .quantization import real_slot as real_slot
from .result import Comparison as Comparison
from .tensor_differences import Difference as Difference
from .wording import decibel_text as decibel_text
from .wording import extent_text as extent_text
