"""Places the files that setup.cfg cannot: the start-up hooks and the manifest."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRootFiles(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            # An editable build discards build_lib, and reads patches.toml from the checkout.
            site_packages = Path(self.get_finalized_command("install").install_lib)
        else:
            site_packages = Path(self.build_lib)
            self.copy_file("patches.toml", str(site_packages / "rope_shim"))
        for name in ("rope_shim.pth", "rope_shim.start"):
            self.copy_file(name, str(site_packages / name))


setup(cmdclass={"build_py": BuildWithRootFiles})
