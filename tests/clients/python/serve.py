"""Usage: serve.py MODULE. Calls the module's functions as ../driver.py describes."""

import importlib
import json
import os
import sys
import traceback


def main():
    # Keeps whatever a library prints out of the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    module = importlib.import_module(sys.argv[1])
    for line in sys.stdin:
        call, *arguments = json.loads(line)
        try:
            reply = {"result": getattr(module, call)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
