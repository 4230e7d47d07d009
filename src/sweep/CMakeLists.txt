tutti_room(sweep USES base model cluster job workload frameworks predict plan measure formats report)
