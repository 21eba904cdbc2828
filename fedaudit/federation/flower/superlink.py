"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it."""

from fedaudit.processes import end_with_parent

if __name__ == "__main__":
    end_with_parent()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    flower_superlink()
