# shellcheck shell=bash
# Sourced by the other scripts: goes to the project's root, and uses the conda environment if scripts/install made one.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
conda_env=$PWD/.cache/conda

use_conda_env() {
  [[ -d $conda_env/conda-meta && $PATH != "$conda_env/bin:"* ]] || return 0
  export PATH=$conda_env/bin:$PATH
  export CMAKE_PREFIX_PATH=$conda_env${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CPATH=$conda_env/include${CPATH:+:$CPATH}
  export CC=cc CXX=c++
}
use_conda_env
