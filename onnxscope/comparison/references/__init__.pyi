from .preparation import feeds_for as feeds_for
