from .engine import diagnose as diagnose
from .engine import examine as examine
from .report import Report as Report
from .without_inputs import explore as explore
