from .engine import generate as generate
