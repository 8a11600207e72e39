"""The `cupola` command's entry point."""

import gc


def main() -> None:
    # Modules leave no garbage, and looking through them is a fifth of a short command's time.
    gc.disable()
    from cupola.cli import run

    gc.freeze()
    gc.enable()
    try:
        run()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
