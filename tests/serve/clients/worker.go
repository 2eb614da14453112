// go-redis at its defaults. test_current_clients.py describes what a worker does.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var ctx = context.Background()

// add returns the items that it won, those that got an error, and the last error.
func add(client *redis.Client, key, mode string, items []any) (won, failed []any, err error) {
	note := func(asked []any, answers []bool, failure error) {
		if failure != nil {
			failed, err = append(failed, asked...), failure
			return
		}
		for i, item := range asked {
			if answers[i] {
				won = append(won, item)
			}
		}
	}
	switch mode {
	case "add":
		answer, failure := client.BFAdd(ctx, key, items[0]).Result()
		note(items, []bool{answer}, failure)
	case "madd":
		answers, failure := client.BFMAdd(ctx, key, items...).Result()
		note(items, answers, failure)
	default:
		pipeline := client.Pipeline()
		if mode == "transaction" {
			pipeline = client.TxPipeline()
		}
		var commands []*redis.BoolSliceCmd
		for _, item := range items {
			commands = append(commands, pipeline.BFMAdd(ctx, key, item))
		}
		_, _ = pipeline.Exec(ctx) // each command has its own error
		for i, command := range commands {
			note(items[i:i+1], command.Val(), command.Err())
		}
	}
	return won, failed, err
}

func main() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1]})
	defer client.Close()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var items []any
		for _, item := range strings.Fields(lines.Text()) {
			items = append(items, item)
		}
		report := []any{"won"}
		for len(items) > 0 {
			won, failed, err := add(client, os.Args[2], os.Args[3], items)
			report, items = append(report, won...), failed
			if err != nil {
				fmt.Println("error", err)
				time.Sleep(100 * time.Millisecond)
			}
		}
		fmt.Println(report...)
	}
}
