import pytest

from tests.toy import wrapping

IMPORT = "from optimum.toy.layers import scale, Layer\n"
DOUBLE, INCREMENT = wrapping("scale", "2 * y"), wrapping("scale", "y + 1")
HALF_DONE = wrapping("scale", "1000 * y") + "    raise ValueError('boom')\n"


@pytest.mark.parametrize(
    ("disabled", "result"),
    [("", "11"), ("site.double", "6"), ("SITE.INC*", "10"), ("site.*", "5"), ("x, All", "5")],
)
def test_two_patches_on_one_target(site, disabled, result):
    site.add_patch("site.double", DOUBLE)
    site.add_patch("site.increment", INCREMENT)
    assert site.output(IMPORT + "print(scale(5))", ROPE_SHIM_DISABLE=disabled) == result


def test_status_reports_what_has_happened(site):
    site.add_patch("site.double", DOUBLE)
    code = f"print(states()['site.double'])\n{IMPORT}print(states()['site.double'])"
    assert site.output(code).split() == ["pending", "applied"]


@pytest.mark.parametrize(
    ("source", "keys", "cause"),
    [
        (HALF_DONE, {}, "ValueError: boom"),
        (HALF_DONE.replace("ValueError('boom')", "SystemExit(1)"), {}, "SystemExit"),
        ("def apply(:", {}, "SyntaxError"),
        (wrapping("renamed", "y"), {}, "optimum.toy.layers has no renamed"),
        (
            DOUBLE,
            {"hooks": ["optimum.toy.layers", "optimum.toy.gone"]},
            "no module optimum.toy.gone",
        ),
    ],
)
def test_a_failing_patch_is_rolled_back_and_reported_once(site, source, keys, cause):
    site.add_patch("site.broken", source, **keys)
    site.add_patch("site.increment", INCREMENT)
    code = (
        "from rope_shim.bootstrap import plugin; plugin(); print(scale(5), states()['site.broken'])"
    )
    process = site.run(IMPORT + code)
    assert process.stdout == "6 failed\n"
    assert process.stderr.count(cause) == process.stderr.count("site.broken failed") == 1


def test_failing_in_a_second_module_undoes_the_first_and_what_needs_it(site):
    site.write("optimum/toy/other.py", "")
    site.add_patch("site.double", DOUBLE, hooks=["optimum.toy.layers", "optimum.toy.other"])
    site.add_patch("site.increment", INCREMENT, needs=["site.double"])
    code = "print(scale(5)); import optimum.toy.other; print(scale(5), states()['site.increment'])"
    assert site.output(IMPORT + code).split() == ["11", "5", "stood-down"]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"ROPE_SHIM_DISABLE": "site.broken,site.nothing"},
        {"ROPE_SHIM_CONFIG": "missing.toml"},
        {"ROPE_SHIM_DISABLE": "site.broken", "ROPE_SHIM_LOG": "loud"},
    ],
)
def test_strict_mode_raises_on_every_attempt(site, variables):
    site.add_patch("site.broken", HALF_DONE)
    code = """
        for attempt in range(3):
            try:
                import optimum.toy.layers
            except RuntimeError as error:
                print('ROPE_SHIM_STRICT' in str(error))
    """
    assert site.output(code, ROPE_SHIM_STRICT=1, **variables).split() == ["True"] * 3


def test_all_beats_strict_mode_and_a_broken_config(site):
    site.config.write_text("[")
    process = site.run(IMPORT + "print(scale(5))", ROPE_SHIM_STRICT=1, ROPE_SHIM_DISABLE="all")
    assert (process.stdout, process.stderr) == ("5\n", "")


def test_a_broken_config_applies_nothing_and_is_reported_once(site):
    site.add_patch("site.double", DOUBLE)
    site.config.write_text(site.config.read_text() + "enabled = flase\n")
    process = site.run(IMPORT + "print(scale(5), set(states().values()))")
    assert process.stdout == "5 {'off'}\n"
    (message,) = process.stderr.splitlines()
    assert f"{site.config}, line 7" in message


def test_an_unknown_version_stands_down_until_the_patch_is_named(site):
    site.set_version("nightly")
    site.add_patch("site.double", DOUBLE)
    process = site.run(IMPORT + "print(scale(5))", ROPE_SHIM_ENABLE="site.*", ROPE_SHIM_STRICT=1)
    assert process.stdout == "5\n"
    assert "cannot tell which release optimum.toy nightly is" in process.stderr
    assert site.output(IMPORT + "print(scale(5))", ROPE_SHIM_ENABLE="site.double") == "10"


def test_a_patch_can_stand_down_without_failing(site):
    source = f"from rope_shim.core.errors import StandDown\n{DOUBLE}    raise StandDown('no need')"
    site.add_patch("site.double", source)
    code = IMPORT + "print(scale(5), states()['site.double'])"
    assert site.output(code, ROPE_SHIM_STRICT=1) == "5 stood-down"


@pytest.mark.parametrize(("device", "result"), [("npu", "10 applied"), ("cuda", "5 stood-down")])
def test_a_device_patch_follows_the_platform(site, device, result):
    site.add_patch("site.double", DOUBLE, devices=["npu"])
    platform = (
        "from types import SimpleNamespace as N\n"
        f"sys.modules['vllm.platforms'] = N(current_platform=N(device_name={device!r}))\n"
    )
    assert site.output(f"{platform}{IMPORT}print(scale(5), states()['site.double'])") == result


def test_settings_that_arrive_after_the_host_was_imported_count(site):
    site.add_patch("site.double", DOUBLE)
    code = f"import optimum.toy\nos.environ['ROPE_SHIM_DISABLE'] = 'all'\n{IMPORT}print(scale(5))"
    assert site.output(code) == "5"


def test_settings_reach_loaded_modules_until_they_are_frozen(site):
    site.add_patch("site.double", DOUBLE)
    code = """
        from optimum.toy.layers import scale
        from rope_shim.bootstrap import ENGINE
        for disabled in ('all', '', 'all'):
            os.environ['ROPE_SHIM_DISABLE'] = disabled
            ENGINE.sync()
            print(scale(5))
            if not disabled:
                ENGINE.freeze()
    """
    assert site.output(code).split() == ["5", "10", "10"]


@pytest.mark.parametrize(
    "meddling",
    ["layers.Layer.forward = lambda self, x: x", "import importlib; importlib.reload(layers)"],
)
def test_the_audit_finds_a_target_that_was_replaced(site, meddling):
    site.add_patch("site.double", wrapping("Layer.forward", "2 * y"))
    process = site.run(f"""
        from optimum.toy import layers
        {meddling}
        from rope_shim.bootstrap import plugin; plugin()
        print(states()['site.double'])
    """)
    assert process.stdout == "failed\n"
    assert "Layer.forward was replaced after patching" in process.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_process_is_patched_exactly_once(site, method):
    site.add_patch("site.double", wrapping("Layer.forward", "2 * y"))
    code = f"""
        import multiprocessing
        from optimum.toy.layers import Layer
        def use(layer):
            from rope_shim.bootstrap import plugin; plugin()
            return layer.bound(5)
        if __name__ == '__main__':
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(use, [Layer()]))
    """
    assert site.output(code) == "10"


@pytest.mark.parametrize(("level", "lines"), [("", 0), ("DEBUG", 1)])
def test_an_applied_patch_is_logged_only_for_debugging(site, level, lines):
    site.add_patch("site.double", DOUBLE)
    assert site.run(IMPORT, ROPE_SHIM_LOG=level).stderr.count("applied site.double v1") == lines


def test_switching_patches_in_a_frozen_process_is_refused(site):
    site.add_patch("site.double", DOUBLE)
    code = """
        from optimum.toy.layers import scale
        from rope_shim.bootstrap import ENGINE
        from rope_shim.harness.switches import switched_off
        with switched_off('site.double'):
            print(scale(5))
        print(scale(5))
        ENGINE.freeze()
        with switched_off('site.double'):
            print('entered')
    """
    process = site.run(code)
    assert process.stdout.split() == ["5", "10"]
    assert "cannot be switched once a worker has started" in process.stderr


def test_each_hook_is_served_by_the_function_that_it_names(site):
    site.write("optimum/toy/other.py", "def scale(x): return x")
    source = DOUBLE + INCREMENT.replace("def apply", "def for_other")
    site.add_patch(
        "site.both", source, hooks=["optimum.toy.layers", "optimum.toy.other >=1 -> for_other"]
    )
    code = "from optimum.toy import layers, other; print(layers.scale(5), other.scale(5))"
    assert site.output(code) == "10 6"


@pytest.mark.parametrize(
    ("keys", "before"), [({"acts": "on a layer"}, "False False"), ({}, "None None")]
)
def test_a_patch_has_acted_once_it_says_so(site, keys, before):
    site.add_patch("site.p", wrapping("Layer.__init__", "target.acted(changes_keys=True)"), **keys)
    show = "p = rope_shim.status()['patches'][-1]; print(p['acted'], p['changed_keys'])\n"
    assert site.output(f"{IMPORT}{show}Layer()\n{show}").splitlines() == [before, "True True"]
