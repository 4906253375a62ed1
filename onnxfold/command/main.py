"""The command as a function and as a process."""

import gc
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from onnxfold.command.arguments import make_parser, read_arguments
from onnxfold.command.streams import DONE, INTERRUPTED, UNUSABLE, message_of, prepare_streams, say, standard_output
from onnxfold.version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = read_arguments(argv)
        if args.help or args.version:
            with standard_output():
                print(make_parser().format_help().rstrip() if args.help else f"onnxfold {__version__}")
            return DONE
        # These are imported only now, because they load NumPy, which reads what `run` has set.
        if os.path.isdir(args.input):
            from onnxfold.command.folders import work_on_folder

            return work_on_folder(args)
        from onnxfold.command.work import work

        return work(args)
    except Exception as error:  # left to Python it would exit with 1, which here means that the models differ
        say(*message_of(error))
    return UNUSABLE


def run() -> NoReturn:
    """Run the command as a whole process. What it sets here would be rude in a library."""
    gc.disable()  # the graph is one large cycle that lives to the end: collections would only walk it again and again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads costs more than folding's products do
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)  # so that unfinished files are removed, as on Ctrl-C
    prepare_streams()
    try:
        code = main()
    except KeyboardInterrupt:
        say("interrupted")
        code = INTERRUPTED
    os._exit(code)  # without freeing the graph, node by node
