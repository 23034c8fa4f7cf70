"""Two processes that do as they are told, on the backend of whoever runs this file."""

import multiprocessing.connection
import sys

import numpy as np
from support.processes import Child

import neatctl as neat


class Actor:
    """What it makes is kept under the key that it is given."""

    def __init__(self):
        self.things, self.ends = {}, {}

    def create(self, key, name, size, cpu, persistent):
        self.things[key] = neat.Segment.create(name, size, "heap", cpu, persistent=persistent)

    def open(self, key, name):
        self.things[key] = neat.Segment.open(name)

    def destroy(self, key, force):
        self.things[key].destroy(force)
        del self.things[key]

    def drop(self, key):
        if isinstance(thing := self.things.pop(key), neat.Segment):
            thing.close()  # Its buffers refer to the object.

    def status(self, key):
        status = self.things[key].status()
        return status.used, status.largest_free, status.buffers

    def names(self, prefix):
        return [(s.name, s.size, s.cpu, s.persistent) for s in neat.segments() if prefix in s.name]

    def _keep(self, key, buffer):
        self.things[key] = buffer
        return buffer.buffer_id, buffer.nbytes, buffer.readonly

    def alloc(self, key, segment, nbytes):
        return self._keep(key, self.things[segment].alloc(nbytes))

    def hold(self, key, segment, buffer_id):
        return self._keep(key, self.things[segment].buffer(buffer_id))

    def share(self, key, buffer):
        return self._keep(key, self.things[buffer].share())

    def pool(self, key, segment, count, nbytes):
        self.things[key] = self.things[segment].pool(count, nbytes)
        items = [self.things[key].acquire(0) for _ in range(count)]
        return sorted(item.buffer_id for item in items)

    def available(self, pool):
        return self.things[pool].available

    def acquire(self, key, pool):
        return self._keep(key, self.things[pool].acquire(0))

    def write(self, buffer, offset, length, value):
        # Without waiting for subscribers, so that the model can check that they see the write.
        with self.things[buffer].map(neat.MapMode.WRITE, offset, length, wait=False) as mapping:
            mapping.array[:] = value

    def peek(self, buffer, offset):
        return self.things[buffer].tensor(1, "uint8", offset=offset).peek(0)

    def view(self, key, buffer):
        with self.things[buffer].map(neat.MapMode.READ) as mapping:
            self.things[key] = mapping.array

    def read(self, key):
        thing = self.things[key]
        return (thing if isinstance(thing, np.ndarray) else thing.map().array).tobytes()

    def subscribe(self, channel):
        if "rx" not in self.ends:
            self.ends["rx"] = neat.Channel.subscriber(channel)

    def send(self, channel, buffer):
        if "tx" not in self.ends:
            self.ends["tx"] = neat.Channel.publisher(channel)
        self.ends["tx"].wait_for_subscribers(1, 60)
        self.ends["tx"].send(self.things[buffer], timeout=60)

    def recv(self, key):
        return self._keep(key, self.ends["rx"].recv(60))


def act():
    actor, answer = Actor(), None
    while True:
        call, *arguments = yield answer
        try:
            answer = getattr(actor, call)(*arguments)
        except neat.NeatError as error:
            answer = type(error)


def serve(pipe):
    """A backend is chosen for the life of a process, and a forked child inherits the choice."""
    actors = {}
    pipe.send(neat.backend())
    for who, *order in iter(pipe.recv, None):
        if who not in actors:
            actors[who] = Child(act)
            actors[who].step()
        pipe.send(actors.pop(who).kill() if order == ["die"] else actors[who].step(order))
    for actor in actors.values():
        actor.kill()


if __name__ == "__main__":
    serve(multiprocessing.connection.Connection(int(sys.argv[1])))
