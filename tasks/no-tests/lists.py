def unique(items):
    """The items without repeats, in the order in which they first appear.

    >>> unique([3, 1, 3, 2, 1])
    [3, 1, 2]
    >>> unique([])
    []
    """
    raise NotImplementedError
