cc = meson.get_compiler('c')
numpy_headers = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()
dependencies = [dependency('openmp', required: get_option('openmp')), cc.find_library('m', required: false)]
c_args = [
  '-isystem', numpy_headers,
  '-DNPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION',
  '-fno-math-errno',
  '-Wno-array-bounds', # GCC follows paths on which None would be an array
  '-fno-trapping-math',
]
if host_machine.system() == 'windows' and cc.get_id() == 'gcc'
  c_args += '-Wa,-muse-unaligned-vector-move' # there, GCC cannot align the stack for AVX
endif

# SciPy names the integer type of its BLAS from version 1.18 on. Before that it is always int.
scipy_version = run_command(
  py, '-c', 'import scipy; print(scipy.__version__)', check: true,
).stdout().strip()
configure_file(
  input: 'blas_int.pxi.in',
  output: 'blas_int.pxi',
  configuration: {'TYPE': scipy_version.version_compare('>=1.18') ? 'cython_blas.blas_int' : 'int'},
)
cython = [
  py, '-m', 'cython', '-3', '--depfile', '-I', meson.project_source_root(),
  '-I', meson.current_build_dir(),
  '-X', 'cdivision=True,cpow=True,auto_pickle=False,autotestdict=False,binding=False,embedsignature=False',
  '@INPUT@', '-o', '@OUTPUT@',
]

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mfma'],
  }
endif

# Each source is translated to C once, then compiled under one name for each variant.
both = {'float32': ['-DSPDICT_FLOAT32'], 'float64': []}
modules = {
  'coder': both,
  'online': both,
  'overlap': both,
  'products': both,
  'rank_one': both,
  'sensitivity': both,
  'fista': {'float64': []},
  'losses': {'float64': []},
  'proximal': {'float64': []},
}
foreach name, precisions : modules
  source = custom_target(
    input: name + '.pyx', output: name + '.c', depfile: name + '.c.dep', command: cython,
  )
  foreach instructions, instruction_flags : instruction_sets
    foreach precision, precision_flags : precisions
      variant = f'@name@_@instructions@_@precision@'
      py.extension_module(
        variant,
        source,
        c_args: c_args + instruction_flags + precision_flags + f'-DPyInit_@name@=PyInit_@variant@',
        dependencies: dependencies,
        subdir: 'spdict/_kernels',
        install: true,
      )
    endforeach
  endforeach
endforeach

py.extension_module(
  'runtime',
  custom_target(input: 'runtime.pyx', output: 'runtime.c', command: cython),
  dependencies: dependencies,
  subdir: 'spdict/_kernels',
  install: true,
)
py.install_sources('__init__.py', 'interface.py', 'runtime.pyi', subdir: 'spdict/_kernels')
