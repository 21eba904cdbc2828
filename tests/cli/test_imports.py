import subprocess
import sys

SLOW_TO_IMPORT = {"matplotlib", "nibabel", "nilearn", "pandas", "scipy", "sklearn", "torch"}


def test_a_node_and_a_simulation_start_without_the_libraries_that_are_slow_to_import():
    modules = "fedaudit.cli, fedaudit.site.durable, fedaudit.transport.flower.client, fedaudit.simulation.simulate"
    script = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert "fedaudit.site.durable" in imported
    assert not SLOW_TO_IMPORT.intersection(imported)
