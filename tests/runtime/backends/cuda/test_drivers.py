"""Both compilers, each in new processes: start-up, compilers and contexts."""

import pytest

from kernelmacro.toolchain import nvrtc, prebuilt

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
with_pycuda = pytest.mark.parametrize("driver", ["pycuda"], indirect=True)

WATCH_COMPILERS = """
    seen = []
    def audit(event, arguments):
        if event in ("subprocess.Popen", "os.posix_spawn"):
            seen.append("process")
    sys.addaudithook(audit)
    def watch(module, name):
        real = getattr(module, name)
        setattr(module, name, lambda *a, **k: seen.append(name) or real(*a, **k))
    if os.environ["KERNELMACRO_DRIVER"] == "pycuda":
        import pycuda.compiler
        watch(pycuda.compiler, "SourceModule")
    else:
        from kernelmacro.toolchain import nvrtc
        watch(nvrtc.Nvrtc, "compile")
    works()
    print(sorted(set(seen)))
"""


@on_cuda
def test_a_cold_launch_uses_the_driver_s_compiler_and_a_warm_one_none(backend, driver, script, tmp_path):
    cold, warm = (script(WATCH_COMPILERS, KERNELMACRO_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2))
    assert cold == {"pycuda": "['SourceModule', 'process']\n", "cuda-bindings": "['compile']\n"}[driver]
    assert warm == "[]\n"


@on_cuda
@with_pycuda
def test_pycuda_with_its_own_cache_switched_off(backend, driver, script, tmp_path):
    script("works()", PYCUDA_DISABLE_CACHE="1", KERNELMACRO_CACHE_DIR=str(tmp_path / "cache"))


@on_cuda
def test_threads_streams_and_large_shared_memory_end_cleanly(backend, driver, script):
    script("""
        from concurrent.futures import ThreadPoolExecutor
        def work(_):
            with km.Stream():
                works()
            return km.Stream(), km.Event().record(), km.pinned_empty(3, "f4")
        with ThreadPoolExecutor(4) as pool:
            left_for_the_main_thread = list(pool.map(work, range(8)))
        del left_for_the_main_thread
        x = np.arange(15_000, dtype="f4")
        kernels.reverse(x)
        assert (x == np.arange(15_000)[::-1]).all()
    """)


CONTEXTS = {
    "autoinit": "import pycuda.autoinit",
    "autoprimaryctx": "import pycuda.autoprimaryctx",
    "another library's": "raw_cuda.call('cuInit', 0); raw_cuda.make('cuCtxCreate_v4', None, 0, 0)",
    "another library's, over PyCUDA's": "import pycuda.autoinit; raw_cuda.make('cuCtxCreate_v4', None, 0, 0)",
}


@on_cuda
@pytest.mark.parametrize("context", CONTEXTS)
def test_the_current_context_is_used_and_left_current(backend, driver, script, context):
    script(f"""
        {CONTEXTS[context]}
        before = raw_cuda.current_context()
        with km.Stream():
            works()
        theirs = raw_cuda.Floats(2, raw_cuda.new_stream()).fill(2)
        kernels.add(km.full(2, 3, "f4"), theirs)
        assert theirs.tolist() == [5, 5]
        assert raw_cuda.current_context() == before
        if "over" in {context!r}:
            raw_cuda.make("cuCtxPopCurrent_v2")
            assert raw_cuda.current_context() == pycuda.autoinit.context.handle
    """)


def test_a_destroyed_context_is_not_mistaken_for_a_new_one(stand_in, driver, script):
    said = script("""
        import pycuda.driver as cuda, standin
        cuda.init()
        left = []
        for _ in range(2):
            context = cuda.Device(0).make_context()
            works()
            left.append(km.zeros(3, "f4"))
            for _ in range(2):
                kernels.poke(left[-1], 0)
            refusal = error_of(kernels.add, left[0], np.zeros(3, "f4"))
            context.pop()
            context.detach()
        print(refusal)
        print(error_of(left[0].numpy))
        assert standin.counts().contexts == 2  # no primary context was made on the way
        del left
        works()
    """).splitlines()
    assert said[0].startswith("ArgumentError")
    assert "BackendError: the CUDA context that this belongs to was destroyed" in said[1]


def test_each_device_gets_its_own_binary_and_memory(stand_in, driver, script):
    said = script("""
        works()
        first = raw_cuda.current_context()
        with km.use_device(1):
            works()
            theirs = raw_cuda.Floats(2, raw_cuda.new_stream())
            print(error_of(kernels.reverse, np.zeros(50_000, "f4")))
        assert raw_cuda.current_context() == first
        print(error_of(kernels.poke, theirs, 0))
        print(error_of(km.use_device(2).__enter__))
    """).splitlines()
    assert all(part in said[0].replace(",", "") for part in ("LaunchError", "200000", str(163 * 1024)))
    assert all(part in said[1] for part in ("ArgumentError", "poke", "km.use_device"))
    assert "no device 2" in said[2]


ONLY_CUDA_13 = """
        from kernelmacro.toolchain import nvrtc
        found = tuple(each for each in nvrtc.find_all() if each.path.endswith(".13"))
        nvrtc.find_all = lambda: found
"""


def test_a_gpu_newer_than_the_compiler_gets_ptx_and_an_older_one_a_remedy(stand_in, driver, script):
    text = """
        works()
        with km.use_device(1):
            print(error_of(works))
    """
    said = script(ONLY_CUDA_13 + text, STANDIN_DEVICES="200,70")
    assert "this GPU is sm_70" in said
    assert "nvrtc12" in said


def test_a_cuda_12_driver_or_an_sm_70_gpu_gets_a_cuda_12_compiler(stand_in, driver, script):
    if not any(each.path.endswith(".12") for each in nvrtc.find_all()):
        pytest.skip("needs NVRTC 12")
    script("works()", STANDIN_VERSION="12080")
    script("works()", STANDIN_DEVICES="70")
    assert "supports only CUDA 12.8" in script(ONLY_CUDA_13 + "        print(error_of(works))", STANDIN_VERSION="12080")


def test_built_code_runs_with_the_driver_alone(stand_in, script):
    said = script(
        f"""
        from kernelmacro.toolchain import gpu, prebuilt
        instance = kernels.total._cuda_instance()
        prebuilt.register(instance.entry_point, {{"sm_90": gpu.binary(instance, "sm_90").image}})
        {HIDE_COMPILERS}
        sys.modules["pycuda"] = sys.modules["cuda"] = None
        kernels.total(out := km.zeros(40, "i4"))
        print(out, out[0].item())
        """,
        KERNELMACRO_BACKEND="auto",
        KERNELMACRO_DRIVER="",
    )
    assert said.endswith(f"GPU 0> {sum(range(32))}\n")


@on_cuda
def test_strided_copies_and_fills_need_no_compiler(backend, script):
    script(f"""
        {HIDE_COMPILERS}
        for dtype in ("u1", "f2", "f4", "c16"):
            host = np.arange(2 * 3 * 5 * 70).reshape(2, 3, 5, 70).astype(dtype)
            ours = km.to_device(host)
            for array in (host, ours):
                array[:, 0] = 2
                array[:, 1:, ::2, ::-2] = array[::-1, :2, 2:, :35].copy()
            assert (ours.numpy() == host).all()
    """)


def test_jetson_and_desktop_gpus_do_not_share_cubins(kernels, monkeypatch):
    instance = kernels.total._cuda_instance()
    labels = {"sm_70": b"70", "sm_86": b"86", "sm_100": b"100", "compute_70": b"ptx"}
    monkeypatch.setitem(prebuilt._binaries, instance.entry_point, labels)
    chosen = {arch: prebuilt.gpu_image(instance, arch) for arch in (72, 75, 87, 89, 101, 103)}
    assert chosen == {72: b"ptx\0", 75: b"70", 87: b"ptx\0", 89: b"86", 101: b"ptx\0", 103: b"100"}
    labels["sm_87"] = b"87"
    assert [prebuilt.gpu_image(instance, arch) for arch in (87, 89)] == [b"87", b"86"]


def test_the_gpu_path_calls_nothing_that_only_posix_has(stand_in, script):
    script("works()", KERNELMACRO_DRIVER="nvrtc")  # fills the cache
    hide = "import numpy, os, sys; del os.fork, os.register_at_fork, os.uname, os.getuid; sys.modules['fcntl'] = None"
    script("works()", before=hide, KERNELMACRO_DRIVER="nvrtc")


def test_shipped_ptx_that_the_driver_refuses_is_compiled_again_or_explained(stand_in, driver, script):
    said = script(
        """
        from kernelmacro.toolchain import gpu, prebuilt
        for kernel in kernels.total, kernels.poke:
            prebuilt.register(kernel.entry_point, {"compute_80": b"// Cuda compilation tools, release 13.9"})
        out = np.zeros(40, "i4")
        kernels.total(out)
        assert out[0] == sum(range(32))
        gpu.compilers_for = lambda instance: ()
        os.environ["KERNELMACRO_DRIVER"] = "cuda-bindings"
        print(error_of(kernels.poke, np.zeros(1, "f4"), 0))
        """,
        STANDIN_VERSION="13000",
    )
    assert "The NVIDIA driver supports CUDA 13.0" in said
    assert "no CUDA compiler was found" in said


@pytest.mark.parametrize("driver", ["cuda-bindings"], indirect=True)
def test_reports_start_no_driver(stand_in, driver, script, tmp_path):
    text = """
        assert kernels.poke.report("sm_90").registers
        assert raw_cuda.status("cuDeviceGetCount", ctypes.byref(ctypes.c_int())) == 3  # not initialised
    """
    script(text, KERNELMACRO_CACHE_DIR=str(tmp_path / "cache"))


@on_cuda
@pytest.mark.parametrize("driver", ["cuda-bindings"], indirect=True)
def test_a_launch_survives_a_cache_in_which_every_entry_is_damaged(backend, driver, script, tmp_path):
    folder = tmp_path / "mes données"
    script("works()", KERNELMACRO_CACHE_DIR=str(folder))
    assert any(entry.suffix == ".cubin" for entry in folder.iterdir())
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[::-1])
    script("works()", KERNELMACRO_CACHE_DIR=str(folder))


def test_a_crash_is_explained(stand_in, script):
    said = script("print(error_of(kernels.poke.with_options(unchecked=True), np.zeros(1, 'f4'), 64))")
    assert "KERNELMACRO_CHECKS=1" in said


def test_out_of_memory_gives_the_size_and_harms_nothing(stand_in, script):
    said = script("print(error_of(km.empty, 3 << 20, 'u1')); works()", STANDIN_MEMORY_MIB="2")
    assert said.startswith("MemoryError")
    assert str(3 << 20) in said.replace(",", "")


def test_a_missing_compiler_names_what_to_install(stand_in, driver, script, tmp_path):
    text = "from kernelmacro.toolchain import nvrtc; nvrtc.find_all = tuple; print(error_of(works))"
    said = script(text, PATH="", CUDA_HOME=str(tmp_path))
    assert "no CUDA compiler was found" in said


HIDE_COMPILERS = "from kernelmacro.toolchain import nvidia, nvrtc; nvrtc.find_all, nvidia.find_nvcc = tuple, tuple"
UNUSABLE = {  # the variables, a statement, whether `auto` warns, and a part of the remedy
    "no device": ({"CUDA_VISIBLE_DEVICES": ""}, "", False, "CUDA_VISIBLE_DEVICES"),
    "the toolkit's stub": ({"STANDIN_INIT_ERROR": "34"}, "", False, "stub"),
    "mismatched driver": ({"STANDIN_INIT_ERROR": "803"}, "", True, "reinstall the driver"),
    "old driver": ({"STANDIN_VERSION": "11080"}, "", True, "supports only CUDA 11"),
    "old GPU": ({"STANDIN_DEVICES": "61"}, "", True, "sm_70 or newer"),
    "no compiler": ({}, HIDE_COMPILERS, True, "no CUDA compiler was found"),
    "no PyCUDA": ({"KERNELMACRO_DRIVER": "pycuda"}, "sys.modules['pycuda'] = None", True, "pip install pycuda"),
    "unknown compiler": ({"KERNELMACRO_DRIVER": "opencl"}, "", True, "pycuda, nvrtc"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_only_auto_falls_back(stand_in, script, case):
    variables, statement, warns, remedy = UNUSABLE[case]
    text = f"""
        import warnings
        {statement}
        with km.backend("cpu"):
            pass
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            with km.backend("auto"):
                works()
                works()
        print([{remedy!r} in str(warning.message) for warning in warned])
        print(error_of(works))
    """
    warned, named = script(text, **variables).splitlines()
    assert warned == ("[True]" if warns else "[]")
    assert remedy in named


@on_cuda
def test_a_forked_child_is_told_to_spawn_and_exits_quietly(backend, driver, script):
    said = script("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        works()
        kept = km.Stream(), km.Event().record(), km.zeros(3, "f4")
        if os.fork() == 0:
            print(error_of(works))
            del kept
            sys.exit()
        assert os.wait()[1] == 0
        works()
    """)
    assert "spawn" in said


def test_a_framework_s_stream_counts_only_in_its_own_context(stand_in, script):
    script("""
        import gpu_libraries, pytest
        cupy = gpu_libraries.CuPyDouble(pytest.MonkeyPatch())
        works()
        with cupy.on(cupy.new_stream()):
            raw_cuda.make("cuCtxCreate_v4", None, 0, 0)
            works()
        x, y = km.full(2, 1, "f4"), km.zeros(2, "f4")
        with cupy.capturing() as replay:
            kernels.add(x, y)
        replay(), replay()
        assert y.numpy().tolist() == [2, 2]
    """)
