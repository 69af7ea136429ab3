from .functions import call_reference as call_reference
from .functions import is_function as is_function
from .preparation import feeds_for as feeds_for
