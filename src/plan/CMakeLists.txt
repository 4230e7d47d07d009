tutti_room(plan USES base model cluster job workload frameworks predict LINKS Threads::Threads)
