from .engine import diagnose as diagnose
from .engine import examine as examine
from .load_remedies.opsets import missing_import as missing_import
from .report import Report as Report
from .without_inputs import explore as explore
