tutti_room(base LINKS Threads::Threads)
