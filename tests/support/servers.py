"""Other people's servers, for as long as a test needs them."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path


@contextlib.contextmanager
def serving(command: Sequence[object], log: Path, environment: Mapping[str, str]) -> Iterator[None]:
    """Runs it in the log's directory. If the block fails, the end of the log is printed."""
    with log.open("w") as output:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=output, cwd=log.parent, env=environment)
    try:
        yield
    except BaseException:
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-2000:]}")
        raise
    finally:
        process.kill()
        process.wait()
