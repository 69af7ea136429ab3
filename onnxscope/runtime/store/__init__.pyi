from .replay import keep_value as keep_value
from .slots import StoredSlot as StoredSlot
from .value_store import Store as Store
from .value_store import size_of as size_of
