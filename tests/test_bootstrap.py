import zipfile

import pytest

from tests import environments
from tests.toy import wrapping

SCALE = "from optimum.toy.layers import scale; print(scale(1))"


def test_an_idle_start_imports_one_module_and_says_nothing(site):
    listing = "import sys; print(*sorted(sys.modules))"
    with_shim = site.python("-c", listing, ROPE_SHIM_STRICT=1, ROPE_SHIM_CONFIG="missing.toml")
    bare = site.python("-S", "-c", f"import site, os; {listing}")
    added = set(with_shim.stdout.split()) - set(bare.stdout.split())
    assert {name for name in added if not name.startswith(("_virtualenv", "encodings"))} == {
        "rope_shim"
    }
    assert (with_shim.returncode, with_shim.stderr) == (0, "")


def test_init_installs_one_finder(site):
    code = "rope_shim.init(); rope_shim.init(); print(sys.meta_path.count(rope_shim._Tripwire))"
    assert site.output(code) == "1"


def test_looking_for_a_host_does_not_activate(site):
    code = """
        from importlib.util import find_spec
        print(find_spec('vllm'), find_spec('optimum').name, 'wrapt' in sys.modules)
    """
    assert site.output(code, ROPE_SHIM_STRICT=1, ROPE_SHIM_LOG="?") == "None optimum False"


@pytest.mark.parametrize("regular_package", [True, False])
def test_the_host_keeps_its_own_loader(site, regular_package):
    if regular_package:
        site.write("optimum/__init__.py", "")
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    code = (
        f"import optimum; print(type(optimum.__loader__) is type(optimum.__spec__.loader)); {SCALE}"
    )
    code += "; print('rope_shim' in type(optimum.__loader__).__module__)"
    assert site.output(code).split() == ["True", "2", "False"]


def test_activation_starts_no_process_and_says_nothing(site):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    process = site.run(f"""
        spawning = ('subprocess.Popen', 'os.fork', 'os.posix_spawn', 'os.system', 'os.exec')
        sys.addaudithook(lambda event, args: event in spawning and os._exit(3))
        {SCALE}
    """)
    assert (process.stdout, process.stderr) == ("2\n", "")


def test_a_host_without_stderr_is_still_patched(site):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    assert site.output(f"sys.stderr = None; {SCALE}") == "2"


def test_a_damaged_shim_lets_the_host_run(site):
    site.write("wrapt.py", "raise ImportError('damaged')")
    process = site.run(SCALE)
    assert process.stdout == "1\n"
    assert "could not start" in process.stderr
    assert site.run(SCALE, ROPE_SHIM_STRICT=1).returncode == 1


def test_the_plugin_patches_late_and_says_so_when_no_pth_was_read(site):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    script = site.write(
        "late.py",
        f"""
        import sys; sys.path.append({str(site.venv.site_packages)!r})
        from importlib.metadata import distribution
        from optimum.toy.layers import scale
        print(scale(1))
        (entry,) = distribution('rope-shim').entry_points.select(group='vllm.general_plugins')
        entry.load()(); entry.load()()
        print(scale(1))
        """,
    )
    process = site.python("-S", script)
    assert process.stdout.split() == ["1", "2"]
    assert process.stderr.count("optimum.toy.layers was loaded unpatched") == 1


def test_a_hooked_module_runs_under_dash_m(site):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    assert site.python("-m", "optimum.toy.layers").returncode == 0


def test_threads_that_import_together_all_see_the_patch(site):
    site.add_patch("site.double", "import time; time.sleep(0.2)\n" + wrapping("scale", "2 * y"))
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def use(_):
            from optimum.toy.layers import scale
            return scale(1)
        print(set(ThreadPoolExecutor(8).map(use, range(8))))
    """
    assert site.output(code) == "{2}"


@pytest.mark.parametrize("disabled", ["", "all"])
@pytest.mark.commands
def test_a_bare_import_of_real_vllm_puts_off_judging_and_still_keys_the_cache(disabled):
    environment = environments.official("0.35.0").install_shim(environments.shim_wheel())
    code = (
        "import sys, vllm; judged = 'rope_shim.core.plan' in sys.modules; "
        "print(judged, 'rope_shim' in vllm.envs.compile_factors())"
    )
    process = environment.run("-c", code, ROPE_SHIM_DISABLE=disabled)
    assert process.stdout.split()[-2:] == (["True", "False"] if disabled else ["False", "True"])


def test_a_patch_may_import_what_another_thread_is_importing(site):
    site.write("optimum/toy/other.py", "")
    site.write("slow.py", "import time; time.sleep(1); import optimum.toy.other")
    site.add_patch("site.other", "def apply(target): pass", hooks=["optimum.toy.other"])
    site.add_patch("site.double", "import slow\n" + wrapping("scale", "2 * y"))
    code = f"""
        import faulthandler, threading, time, optimum.toy
        faulthandler.dump_traceback_later(30, exit=True)
        threading.Thread(target=__import__, args=['slow']).start()
        time.sleep(0.3)
        {SCALE}
    """
    assert site.output(code) == "2"


def test_an_apply_may_import_what_another_thread_is_importing(site):
    site.write("optimum/toy/other.py", "import time; time.sleep(1)")
    site.add_patch("site.other", "def apply(target): pass", hooks=["optimum.toy.other"])
    source = wrapping("scale", "2 * y") + "    import optimum.toy.other\n"
    site.add_patch("site.double", source)
    code = f"""
        import faulthandler, threading, time, optimum.toy
        faulthandler.dump_traceback_later(30, exit=True)
        threading.Thread(target=__import__, args=['optimum.toy.other']).start()
        time.sleep(0.3)
        {SCALE}
    """
    assert site.output(code) == "2"


def test_nothing_is_imported_or_logged_under_the_engines_lock(site):
    site.add_patch("site.double", wrapping("scale", "2 * y") + "    import colorsys\n")
    site.add_patch("site.broken", "def apply(target): import chunk_that_is_missing")
    code = f"""
        from rope_shim.bootstrap import ENGINE, plugin
        held = []
        sys.setprofile(
            lambda frame, *_: ENGINE._ledger._lock._is_owned()
            and held.append(frame.f_globals.get('__name__', ''))
        )
        {SCALE}
        plugin()
        print(bool(held), [name for name in set(held) if name.startswith(('importlib', 'logging'))])
    """
    assert site.output(code, ROPE_SHIM_LOG="debug").splitlines() == ["2", "True []"]


ASKS_THE_OTHERS = """
class Finder:
    def find_spec(self, *args):
        specs = (other.find_spec(*args) for other in sys.meta_path if other is not self)
        return next(filter(None, specs), None)
sys.meta_path.insert(PLACE, Finder())
"""
MEDDLING = {
    "a finder behind that asks the others": ASKS_THE_OTHERS.replace("PLACE", "1"),
    "a finder in front that asks the others": ASKS_THE_OTHERS.replace("PLACE", "0"),
    "proxies": """
class Proxy:
    def __init__(self, finder): self.finder = finder
    def __getattr__(self, name): return getattr(self.finder, name)
sys.meta_path[:] = map(Proxy, sys.meta_path)
""",
    "a reload": "import importlib; importlib.reload(rope_shim); rope_shim.init()",
    "a second import": "del sys.modules['rope_shim']; import rope_shim; rope_shim.init()",
}


@pytest.mark.parametrize("name", MEDDLING)
def test_the_tripwire_survives(site, name):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    count = "print(sum(hasattr(each, 'is_rope_shim') for each in sys.meta_path))"
    assert site.output(f"{MEDDLING[name]}\n{SCALE}; {count}").split() == ["2", "1"]


@pytest.mark.parametrize("loader", ["as it is", "as on Python 3.9"])
def test_a_host_in_a_zip_file(site, loader):
    with zipfile.ZipFile(site.folder / "host.zip", "w") as archive:
        archive.writestr("vllm/__init__.py", "answer = 42")
    old = "import zipimport as z; z.zipimporter.exec_module = property()" if "3.9" in loader else ""
    code = f"""
        {old}
        sys.path.insert(0, {str(site.folder / "host.zip")!r})
        import vllm
        print(vllm.answer, type(vllm.__loader__).__name__, 'rope_shim.bootstrap' in sys.modules)
    """
    assert site.output(code) == "42 zipimporter True"
