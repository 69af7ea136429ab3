from .runner import capture as capture
