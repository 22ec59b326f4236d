project(
  'spdict',
  'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3.0',
  default_options: ['buildtype=release', 'c_std=gnu11,c11'],
)

cc = meson.get_compiler('c')
oldest_compilers = {'gcc': '8', 'clang': '10'}
if cc.get_id() not in oldest_compilers or cc.version().version_compare('<' + oldest_compilers[cc.get_id()])
  error(
    'spdict needs GCC @0@ or later (MinGW-w64 on Windows) or Clang @1@ or later, but found @2@ @3@:'.format(
      oldest_compilers['gcc'], oldest_compilers['clang'], cc.get_id(), cc.version(),
    ),
    'install one of them, and name it in the environment variable CC.',
  )
endif
if host_machine.system() == 'windows' and cc.get_id() == 'gcc'
  add_project_link_arguments('-static', language: 'c') # users do not have the DLLs of MinGW-w64
endif

py = import('python').find_installation(pure: false)

# The wheel gets the Python files under spdict/, their types, and the declarations that `cimport` reads.
lister = 'import pathlib; root = pathlib.Path("spdict"); print(*(@0@), sep="\\n")'
caches = '(p.relative_to(root) / "__pycache__").as_posix() for p in root.glob("**/") if p.is_dir()'
others = 'p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file() and not (@0@)'.format(
  'p.suffix in (".py", ".pyi") or p.name in ("py.typed", "cython_api.pxd")',
)
install_subdir(
  'spdict',
  install_dir: py.get_install_dir(),
  exclude_directories: run_command(py, '-c', lister.format(caches), check: true).stdout().splitlines(),
  exclude_files: run_command(py, '-c', lister.format(others), check: true).stdout().splitlines()
    + ['_kernels/write_constants.py'],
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
