"""Where the command starts. It imports almost nothing, so that it handles Ctrl-C from the first moment."""

import atexit
import gc
import signal
import sys

_SIGNAL_EXIT = 128
"""As in a shell, a process that signal n stops exits with this plus n."""


def main() -> None:
    """Run the command line. A signal ends it with one word and an exit code, without a traceback."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        # Leaving by an exception runs the clean-up that a plain SIGTERM or SIGHUP would skip.
        received.append(number)
        sys.exit(_SIGNAL_EXIT + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, stop)
    atexit.register(gc.freeze)  # Python's last search for garbage, among all that was imported, takes long.
    try:
        from fedaudit.processes import collecting_seldom

        with collecting_seldom():
            from fedaudit import cli

            cli.main(was_interrupted=lambda: bool(received))
    except BaseException:
        # A library that is stopped in the middle of its import can raise any error in the place of ours.
        if not received:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(_SIGNAL_EXIT + received[0])


if __name__ == "__main__":
    main()
