from .call import Call as Call
from .recording import Recording as Recording
from .recording import record as record
