tutti_room(sweep USES base model cluster job workload frameworks predict plan transport measure formats report)
