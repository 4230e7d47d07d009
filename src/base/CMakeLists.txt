tutti_library(base LINKS Threads::Threads)
