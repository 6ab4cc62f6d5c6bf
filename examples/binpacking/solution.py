def priority(size, room):
    return 0.0
