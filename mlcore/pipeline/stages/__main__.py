"""`python -m mlcore.pipeline.stages STAGE --plan FOLDER`: what a launcher runs."""

import os
import sys

from mlcore.pipeline.stages import preloading


def main() -> None:
    # Taken out, so that the processes that a stage starts are fresh ones.
    scope = os.environ.pop(preloading.SCOPE, "")
    address = preloading.server_address(scope) if scope and sys.platform == "linux" else ""
    if address:
        preloading.hand_over(address, is_last="publish" in sys.argv[1:2])
    from mlcore.pipeline.stages import process

    def through_new_server() -> None:
        preloading.start_server(address)
        preloading.hand_over(address, is_last=False)

    process.main(through_new_server if address else None)


if __name__ == "__main__":
    main()
