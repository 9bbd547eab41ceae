"""The order of work on simulated GPUs: streams, events, pinned memory, and the host's waits.

Kernels run at once, but an asynchronous copy lands only when something waits for it. Until then
its destination holds junk. It delivers junk too, unless its source was ready when it began and
stayed untouched until it landed. So a race gives a wrong value every time.
"""

import threading
import weakref
from collections import Counter

import torch

JUNK = 85

waits = Counter()  # how often each thread, by name, has waited for a GPU
_finished = Counter()  # for each stream, the steps that the host knows to be done
_in_flight = []
_lock = threading.RLock()


class Stream:
    def __init__(self, device):
        self.device = device
        self.follows = Counter()  # for each stream, the steps that come before this one's next

    def step(self):
        self.follows[self] += 1
        return self, self.follows[self]

    def is_after(self, step):
        stream, number = step
        return number <= max(self.follows[stream], _finished[stream])

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.follows |= event.follows

    def wait_stream(self, stream):
        self.follows |= stream.follows

    def synchronize(self):
        self.record_event().synchronize()


class Event:
    def __init__(self, **options):
        self.follows = Counter()

    def record(self, stream=None):
        self.follows = (stream or torch.cuda.current_stream()).follows.copy()

    def synchronize(self):
        with _lock:
            waits[threading.current_thread().name] += 1
            _finished.update(self.follows - _finished)
            for copy in list(_in_flight):
                stream, number = copy.step
                if number <= _finished[stream]:
                    _in_flight.remove(copy)
                    copy.finish()
            # A later copy to the same place may have landed by now, as well as not.
            for copy in _in_flight:
                if isinstance(copy, _Download):
                    copy.target.fill_(JUNK)


def pin(tensor):
    tensor.untyped_storage().is_page_locked = True
    return tensor


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "is_page_locked")


def _last_write(storage):
    return getattr(storage, "last_write", None)


class _Upload:
    """From pinned memory, which torch itself keeps from being freed too soon."""

    def __init__(self, stream, target, source):
        self.step = stream.step()
        self.target = target
        self._source = source
        self._read = None

    def land(self):
        if self._read is None:
            self._read = self._source.clone()
            self.target.copy_(self._read)

    def finish(self):
        self.land()
        # Kernels have used the values by now, so it is too late for junk.
        if self._read.numpy().tobytes() != self._source.numpy().tobytes():
            raise RuntimeError("Pinned memory was changed while a copy was reading it.")


class _Download:
    """To pinned memory. The source's own stream may reuse its memory as soon as it is freed."""

    def __init__(self, stream, target, source):
        self._write = _last_write(source.untyped_storage())
        self._was_ready = self._write is None or stream.is_after(self._write)
        self._is_in_order = self._write is not None and self._write[0] is stream
        self._storage = weakref.ref(source.untyped_storage())
        self._values = source.clone()
        self.target = target
        self.step = stream.step()

    def land(self):
        """No kernel reads the host's memory."""

    def finish(self):
        storage = self._storage()
        is_untouched = storage is not None and _last_write(storage) == self._write
        if self._was_ready and (is_untouched or self._is_in_order):
            self.target.copy_(self._values)


def copy(stream, target, source, *, to_host, non_blocking):
    """Between the host and a GPU, whose tensor is given as the CPU tensor that holds its values."""
    is_asynchronous = non_blocking and is_pinned(target if to_host else source)
    with _lock:
        before_kernel(stream)
        if is_asynchronous or to_host:
            _in_flight.append((_Download if to_host else _Upload)(stream, target, source))
            target.fill_(JUNK)
        else:
            target.copy_(source)
        if not is_asynchronous:
            stream.synchronize()


def before_kernel(stream):
    with _lock:
        for copy in _in_flight:
            if stream.is_after(copy.step):
                copy.land()


def after_kernel(stream, written):
    with _lock:
        step = stream.step()
        for tensor in written:
            tensor.untyped_storage().last_write = step
