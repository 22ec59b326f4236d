project(
  'spdict',
  'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3.0',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

# Everything under spdict/ is installed, except caches and the sources of the compiled modules.
lister = 'import pathlib; root = pathlib.Path("spdict"); print(*(@0@))'
caches = '(p.relative_to(root) / "__pycache__").as_posix() for p in root.glob("**/") if p.is_dir()'
sources = 'p.relative_to(root).as_posix() for p in root.glob("_kernels/**/*.*") if p.suffix not in (".py", ".pyi")'
install_subdir(
  'spdict',
  install_dir: py.get_install_dir(),
  exclude_directories: run_command(py, '-c', lister.format(caches), check: true).stdout().split(),
  exclude_files: run_command(py, '-c', lister.format(sources), check: true).stdout().split()
    + ['cython_api.pyx', '_kernels/write_constants.py'],
  install_tag: 'python-runtime',
)
subdir('spdict/_kernels')

py.extension_module(
  'cython_api',
  custom_target(
    input: 'spdict/cython_api.pyx', output: 'cython_api.c', depfile: 'cython_api.c.dep', command: cython,
    depends: constants,
  ),
  subdir: 'spdict',
  install: true,
)
