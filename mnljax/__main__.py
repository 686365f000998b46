"""`mnljax` and `python -m mnljax`. Nothing slow is imported until Ctrl-C is handled."""

import os
import signal
import socket
import threading

_STOPPING_SIGNALS = signal.SIGINT, signal.SIGTERM
_exiting = threading.Lock()


def main() -> None:
    _exit_on_signals()
    from mnljax.caching import keep_compiled
    from mnljax.cli import app

    keep_compiled()
    app(prog_name="mnljax")


def _exit_now(*_: object) -> None:
    """It raises nothing, since imports and JAX's garbage collection hook swallow exceptions."""
    if _exiting.acquire(blocking=False):
        try:
            os.write(2, b"Stopped.\n")
        finally:
            os._exit(130)


def _exit_on_signals() -> None:
    for number in _STOPPING_SIGNALS:
        signal.signal(number, _exit_now)

    # Handlers wait for the main thread, which may be compiling or waiting for other hosts.
    arrived, announce = socket.socketpair()
    announce.setblocking(False)
    signal.set_wakeup_fd(announce.detach())
    threading.Thread(target=_watch, args=[arrived], daemon=True).start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_restore_defaults)


def _watch(arrived: socket.socket) -> None:
    while number := arrived.recv(1):
        if signal.getsignal(number[0]) is _exit_now:
            _exit_now(number[0], None)


def _restore_defaults() -> None:
    """Or a signal to a worker that the user's code forked would stop this process too."""
    signal.set_wakeup_fd(-1)
    for number in _STOPPING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    main()
