"""A backend in memory, for tests that make thousands of requests."""


class Memory:
    url = "memory"

    def __init__(self):
        self.items = {}
        self.requests = 0

    def read(self, key):
        self.requests += 1
        return self.items.get(key)

    def exists(self, key):
        return self.read(key) is not None

    def create(self, key, data):
        self.requests += 1
        free = key not in self.items
        self.items.setdefault(key, data)
        return free

    def replace(self, key, data):
        self.items[key] = data

    def keys(self, prefix):
        return [key for key in self.items if key.startswith(prefix)]
