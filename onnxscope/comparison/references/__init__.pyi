from .functions import call_reference as call_reference
from .functions import function_name as function_name
from .functions import is_function as is_function
from .preparation import feeds_for as feeds_for
from .pytorch_calls import arguments_for as arguments_for
from .pytorch_calls import is_module as is_module
from .pytorch_calls import module_outputs as module_outputs
