module corelog/redis

go 1.26
