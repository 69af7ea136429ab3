"""Seeded damage to a file's bytes, for fuzzing."""


def damaged(data, random):
    """The bytes with a few spans overwritten, repeated or removed; sometimes cut short too."""
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at, other = random.randrange(len(data)), random.randrange(len(data))
        patches = [random.randbytes(1), data[other : other + 8], b"\xff" * 9, b"9" * 12, b"-", b""]
        data[at : at + random.choice([0, 1, 1, 1, 8])] = random.choice(patches)
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.1 else data)
