import pytest


@pytest.fixture
def seeded_weights():
    import torch  # It is slow to import, and most of these tests need none of it.

    torch.manual_seed(0)
