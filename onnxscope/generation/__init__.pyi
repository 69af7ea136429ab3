from .engine import generate as generate
from .result import Generation as Generation
from .result import Step as Step
