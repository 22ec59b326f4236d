# NumPy's headers record the sizes of the C types, so a cross file must name those of its platform.
numpy_headers = meson.get_external_property('numpy-include-dir', '')
if numpy_headers == ''
  numpy_headers = run_command(
    py, '-c', 'import numpy; print(numpy.get_include())', check: true,
  ).stdout().strip()
endif
dependencies = [dependency('threads'), cc.find_library('m', required: false)]
c_args = [
  '-isystem', numpy_headers,
  '-I' + meson.current_source_dir() / 'common',
  '-DNPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION',
  '-ffp-contract=fast', # GCC's default; Clang would fuse a * b + c only within one C expression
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
  input: 'common/blas_int.pxi.in',
  output: 'blas_int.pxi',
  configuration: {'TYPE': scipy_version.version_compare('>=1.18') ? 'cython_blas.blas_int' : 'int'},
)
constants = []
foreach topic : ['coding', 'convolution', 'proximal', 'updates']
  constants += custom_target(
    input: ['write_constants.py', f'../_base/constants/@topic@.py'],
    output: f'@topic@_constants.pxd',
    command: [py, '-B', '@INPUT@', '@OUTPUT@'],
  )
endforeach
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

# Each source is translated to C once, and then compiled under one name for each variant.
# The suffix of a variant's name gives its instruction set and precision.
variants = {'both': {}, 'float64': {}, 'one': {'': []}}
foreach instructions, flags : instruction_sets
  double = {f'_@instructions@_float64': flags}
  single = {f'_@instructions@_float32': flags + '-DSPDICT_FLOAT32'}
  variants += {'both': variants['both'] + double + single, 'float64': variants['float64'] + double}
endforeach
modules = {
  'common/runtime': 'one',
  'common/scheduler': 'one',
  'common/overlap': 'both',
  'common/products': 'both',
  'coding/coder': 'both',
  'coding/sensitivity': 'both',
  'convolution/conv_coder': 'both',
  'convolution/conv_operators': 'float64',
  'convolution/conv_support': 'both',
  'proximal/descent': 'float64',
  'proximal/fista': 'float64',
  'proximal/losses': 'float64',
  'proximal/operators': 'float64',
  'updates/online': 'both',
  'updates/rank_one': 'both',
}
foreach path, precisions : modules
  folder = path.split('/')[0]
  name = path.split('/')[1]
  source = custom_target(
    input: path + '.pyx', output: name + '.c', depfile: name + '.c.dep', command: cython,
    depends: constants,
  )
  foreach suffix, flags : variants[precisions]
    py.extension_module(
      name + suffix,
      source,
      c_args: c_args + flags + f'-DPyInit_@name@=PyInit_@name@@suffix@',
      dependencies: dependencies,
      subdir: 'spdict/_kernels' / folder,
      install: true,
    )
  endforeach
endforeach
