from .profiles import target_names as target_names
