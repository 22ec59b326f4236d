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
cython = [
  py, '-m', 'cython', '-3', '--depfile', '-I', meson.project_source_root(),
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
precisions = {'float32': ['-DSPDICT_FLOAT32'], 'float64': []}

# Each source is translated to C once, then compiled under one name for each variant.
variants = {}
foreach instructions, instruction_flags : instruction_sets
  foreach precision, precision_flags : precisions
    variants += {f'_@instructions@_@precision@': instruction_flags + precision_flags}
  endforeach
endforeach

foreach name : ['runtime', 'coder', 'products', 'sensitivity', 'online', 'rank_one', 'overlap', 'proximal']
  source = custom_target(
    input: name + '.pyx', output: name + '.c', depfile: name + '.c.dep', command: cython,
  )
  foreach suffix, flags : name == 'runtime' ? {'': []} : variants
    py.extension_module(
      name + suffix,
      source,
      c_args: c_args + flags + [f'-DPyInit_@name@=PyInit_@name@@suffix@'],
      dependencies: dependencies,
      subdir: 'spdict/_kernels',
      install: true,
    )
  endforeach
endforeach
py.install_sources('__init__.py', 'interface.py', 'runtime.pyi', subdir: 'spdict/_kernels')
