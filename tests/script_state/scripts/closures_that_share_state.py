def counter():
    count = 0

    def add(n):
        nonlocal count
        count += n

    return add, lambda: count


add, read = counter()
add(10)


def train(config, history=[]):  # noqa: B006
    add(config["x"])
    history.append(read())
    return history
