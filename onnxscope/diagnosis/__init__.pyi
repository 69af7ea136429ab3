from .calls_report import CallsReport as CallsReport
from .calls_report import calls_report_of as calls_report_of
from .engine import examine as examine
from .entry import diagnose as diagnose
from .load_remedies.opsets import missing_import as missing_import
from .preprocessing_watch import PreprocessingWatch as PreprocessingWatch
from .report import Report as Report
from .without_inputs import explore as explore
