# cmake -DFILE=<binary> -P RemoveRpath.cmake
# conda-forge's GCC adds its own library folder to every binary's search path, and has no flag to
# stop it. A shipped binary must not look in a folder of the machine that built it.
file(RPATH_REMOVE FILE "${FILE}")
