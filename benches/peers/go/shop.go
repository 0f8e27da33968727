package main

import (
	"context"

	goredis "github.com/redis/go-redis/v9"
)

const stockKey = "stock"

// shop is the flash sale's own connection, so that it never queues behind the waiters.
var shop *goredis.Client

func openShop(asked request) {
	if asked.Load.Body == "sale" {
		shop = goredis.NewClient(&goredis.Options{Addr: asked.Endpoint.Addresses[0]})
	}
}

// sell reads the stock and writes back one less.
func sell() {
	stock := must(shop.Get(context.Background(), stockKey).Int64())
	check(shop.Set(context.Background(), stockKey, stock-1, 0).Err())
}

func closeShop() {
	if shop != nil {
		check(shop.Close())
		shop = nil
	}
}
